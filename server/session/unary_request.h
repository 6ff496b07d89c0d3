#ifndef SERVER_SESSION_UNARY_REQUEST_H_
#define SERVER_SESSION_UNARY_REQUEST_H_

#include "absl/status/statusor.h"
#include "host/engine/isolation.h"

namespace nforge::server {

// A serialized CompileRequest, cut in two without parsing its graph.
struct UnaryRequest {
  host::ModelFile model;
  // A CompileRequest with the other fields.
  std::string rest;

  static absl::StatusOr<UnaryRequest> Split(const SharedBytes& wire);
};

}  // namespace nforge::server

#endif  // SERVER_SESSION_UNARY_REQUEST_H_
