#include "client/cli/cli.h"

int main(int argc, char** argv) {
  nforge::KeepTlsUntilExit();
  return nforge::RunCli(argc, argv, nforge::MakeRemoteCompiler);
}
