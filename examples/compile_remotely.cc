// compile_remotely ADDRESS FILE: has a daemon compile a model, and writes the result into out/.

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

#include "client/library/output.h"
#include "client/library/remote_compiler.h"

namespace {

absl::Status Compile(const std::string& address, const std::string& file_bytes) {
  auto compiler = nforge::MakeRemoteCompiler({.address = address});
  if (!compiler.ok()) return compiler.status();
  auto result = (*compiler)->Compile(file_bytes, neutron::v1::CompileOptions(), {});
  return result.ok() ? nforge::WriteOutput(*result, "out") : result.status();
}

}  // namespace

int main(int argc, char** argv) {
  std::ifstream file(argc == 3 ? argv[2] : "", std::ios::binary);
  const absl::Status status =
      file ? Compile(argv[1], {std::istreambuf_iterator<char>(file), {}})
           : absl::InvalidArgumentError("usage: compile_remotely ADDRESS FILE");
  if (!status.ok()) std::cerr << status.message() << "\n";
  std::quick_exit(status.ok() ? 0 : 1);
}
