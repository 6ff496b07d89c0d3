// All that reads what a converter wrote: its model and its log, and the files made from them.

#include <cstdint>

#include "core/driver/options.h"
#include "core/inspect/inspect.h"
#include "tests/fuzz/compile_anything.h"

namespace nforge::core {
namespace {

// The converter answers every model with the same bytes.
void CompileWith(const Model& model, const SharedBytes& output) {
  neutron::v1::CompileOptions options;
  if (model.graph) options.set_program(neutron::v1::PROGRAM_KIND_DEPLOYABLE);
  neutron::v1::ConverterInfo converter;
  converter.set_version("1.0.0");
  const auto compilation =
      Compilation::Create(model, *NormalizeOptions(options, !model.graph), converter);
  std::vector<Conversion> conversions;
  Pipeline pipeline({.verify = true});
  while (true) {
    const absl::StatusOr<Compilation::Step> step =
        compilation->Advance(std::exchange(conversions, {}), pipeline);
    Expect(!absl::IsInternal(step.status()), step.status().message());
    const auto* wanted = step.ok() ? std::get_if<Compilation::ModelsToConvert>(&*step) : nullptr;
    if (wanted == nullptr) return;
    for (const SharedBytes& original : *wanted)
      VerifyConversion(original.view(), model.graph != nullptr, "imxrt700",
                       conversions.emplace_back(Conversion{.model = output, .log = output}));
  }
}

void Fuzz(std::string_view input) {
  static const auto* const graph = new Model(*ReadModel(SharedBytes::Borrow(ProbeGraph())));
  static const auto* const litert = new Model{.file = Compile(*graph, {})->artifacts[0].data};
  const SharedBytes bytes = SharedBytes::Borrow(input);
  Inspect(input).IgnoreError();
  ReadEstimates(input);
  CompileWith(*graph, bytes);
  CompileWith(*litert, bytes);
  // As a user's own .tflite.
  CompileWith({.file = bytes}, bytes);
}

}  // namespace

}  // namespace nforge::core

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  nforge::core::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
