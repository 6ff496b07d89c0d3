# nforge_add_model(NAME MODEL file [DATA file...] [TARGET chip] [EMIT form...] [REPORT] [FLAGS flag...])
#
# Runs `nforge compile` as a build step, into ${CMAKE_CURRENT_BINARY_DIR}/NAME. With the form c-header,
# a target that links NAME can include NAME/model_pte.h, or with the form tflite NAME/model_tflite.h.
# DATA is the external data of an ONNX model.

cmake_policy(PUSH)
cmake_policy(VERSION 3.20...4.0)

file(REAL_PATH "${CMAKE_CURRENT_LIST_DIR}" _nforge_here)
get_filename_component(_nforge_program "${_nforge_here}/../../../bin/nforge" ABSOLUTE)
set(NFORGE_PROGRAM "${_nforge_program}" CACHE INTERNAL "Set anew by each configure, so it follows an upgrade")

function(nforge_add_model name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "REPORT" "MODEL;TARGET" "DATA;EMIT;FLAGS")
  if(NOT arg_MODEL OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: nforge_add_model(NAME MODEL file [DATA file...] [TARGET chip] [EMIT form...] [REPORT] [FLAGS flag...])")
  endif()
  get_filename_component(model "${arg_MODEL}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(files manifest.json)
  set(flags ${arg_EMIT})
  list(TRANSFORM flags PREPEND --emit=)
  if(arg_TARGET)
    list(APPEND flags "--target=${arg_TARGET}")
  endif()
  set(header model_pte.h)
  if("tflite" IN_LIST arg_EMIT)
    list(APPEND files model.tflite model_op_resolver.h)
    set(header model_tflite.h)
  elseif(arg_EMIT OR arg_TARGET STREQUAL "cpu")
    list(APPEND files model.pte model_kernels.txt model_executorch.cmake)
  endif()
  if("c-header" IN_LIST arg_EMIT)
    list(APPEND files ${header})
  endif()
  if(arg_REPORT)
    list(APPEND flags --report)
    list(APPEND files report.html)
  endif()
  list(TRANSFORM files PREPEND "${folder}/")

  add_custom_command(
    OUTPUT ${files}
    COMMAND "${NFORGE_PROGRAM}" compile "${model}" --quiet "--out=${folder}" ${flags} ${arg_FLAGS}
    DEPENDS "${model}" ${arg_DATA} "${NFORGE_PROGRAM}"
    COMMENT "Compiling ${name} for Neutron"
    VERBATIM)
  add_custom_target(${name}_compile ALL DEPENDS ${files})
  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_compile)
  target_include_directories(${name} INTERFACE "${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

cmake_policy(POP)
