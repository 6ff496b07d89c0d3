cmake_minimum_required(VERSION 3.20)
project(firmware C)

find_package(NeutronForge REQUIRED)
# With a daemon that has NXP's converter, "pte" gives the program for a board.
nforge_add_model(keywords MODEL model.pt2 EMIT preview-pte c-header REPORT
                 FLAGS --max-flash=128KiB --max-sram=64KiB)

add_executable(firmware main.c)
target_link_libraries(firmware PRIVATE keywords)
