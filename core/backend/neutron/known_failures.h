#ifndef NFORGE_CORE_BACKEND_NEUTRON_KNOWN_FAILURES_H_
#define NFORGE_CORE_BACKEND_NEUTRON_KNOWN_FAILURES_H_

#include <string>
#include <vector>

#include "core/litert/document.h"
#include "core/target/target.h"

namespace nforge::core {

// The converter gets all of a whole model, the CPU's operators too, and takes what it likes. So no
// 8-bit operator anywhere in the file may have a form that it is known to get wrong.

struct KnownFailure {
  const Defect* defect = nullptr;
  // The name of the operator's result.
  std::string tensor;
};

std::vector<KnownFailure> FindKnownFailures(const litert::Document& document, const Target& target);

// Puts each of those operators in float, which the converter leaves to the CPU.
void HideKnownFailures(litert::Document& document, const Target& target);

// Pads each TRANSPOSE that the old flow would get wrong to sizes that it gets right.
void PadTransposesForOldFlow(litert::Document& document);

}  // namespace nforge::core

#endif  // NFORGE_CORE_BACKEND_NEUTRON_KNOWN_FAILURES_H_
