#include "client/cli/cli.h"

int main(int argc, char** argv) { return nforge::RunCli(argc, argv, nforge::MakeRemoteCompiler); }
