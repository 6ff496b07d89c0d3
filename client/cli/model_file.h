#ifndef NFORGE_CLIENT_CLI_MODEL_FILE_H_
#define NFORGE_CLIENT_CLI_MODEL_FILE_H_

#include <string>

#include "client/cli/console.h"
#include "host/files/source_files.h"

namespace nforge {

// As ReadInput, but an ONNX model gets its external data, from its own folder and nowhere else.
Failure ReadModelFile(const std::string& path, SharedBytes& bytes,
                      host::SourceFiles* external_files = nullptr);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_MODEL_FILE_H_
