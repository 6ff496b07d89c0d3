#ifndef NFORGE_CLIENT_CLI_SAMPLES_FILE_H_
#define NFORGE_CLIENT_CLI_SAMPLES_FILE_H_

#include <string>

#include "client/cli/console.h"
#include "host/files/source_files.h"

namespace nforge {

// Reads an .npy or .npz file, or packs a folder of them in the order of their names. Nothing is
// parsed here. What is read is added to `sources`.
Failure ReadSamplesFile(const std::string& path, host::SourceFiles& sources, SharedBytes& bytes);

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_SAMPLES_FILE_H_
