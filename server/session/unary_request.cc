#include "server/session/unary_request.h"

#include "absl/strings/str_join.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace nforge::server {

absl::StatusOr<UnaryRequest> UnaryRequest::Split(const SharedBytes& wire) {
  using google::protobuf::internal::WireFormatLite;
  using neutron::v1::CompileRequest;
  const auto malformed = [] {
    return absl::InvalidArgumentError("the request is not a CompileRequest");
  };
  UnaryRequest request = {.model = {.form = core::FileForm::kBinaryGraph}};
  // A message that is given several times is merged, which is the same as joining its bytes.
  std::vector<std::string_view> pieces;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(wire.data()),
                                               static_cast<int>(wire.size()));
  while (input.CurrentPosition() < std::ssize(wire.view())) {
    const int start = input.CurrentPosition();
    const uint32_t tag = input.ReadTag();
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    const bool is_file = field == CompileRequest::kFileFieldNumber;
    if ((!is_file && field != CompileRequest::kGraphFieldNumber) ||
        WireFormatLite::GetTagWireType(tag) != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (tag == 0 || !WireFormatLite::SkipField(&input, tag)) return malformed();
      request.rest += wire.view().substr(start, input.CurrentPosition() - start);
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size) || !input.Skip(size)) return malformed();
    const core::FileForm form = is_file ? core::FileForm::kAny : core::FileForm::kBinaryGraph;
    if (std::exchange(request.model.form, form) != form || is_file) pieces.clear();
    request.model.bytes = wire.Slice(input.CurrentPosition() - size, size);
    if (size > 0) pieces.push_back(request.model.bytes.view());
  }
  if (!pieces.empty() && pieces[0].data() != request.model.bytes.data())
    request.model.bytes = SharedBytes(absl::StrJoin(pieces, ""));
  return request;
}

}  // namespace nforge::server
