#include "server/rpc/reply_chunks.h"

#include <array>
#include <vector>

#include "google/protobuf/io/coded_stream.h"

namespace nforge::server {
namespace {

namespace v1 = neutron::v1;
using Slices = std::vector<grpc::Slice>;

// The tag and the length of a field of bytes or of a message.
std::string FieldStart(int number, size_t size) {
  constexpr int kLengthDelimited = 2;
  std::array<uint8_t, 11> start = {static_cast<uint8_t>(number << 3 | kLengthDelimited)};
  return {start.data(),
          google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(size, start.data() + 1)};
}

// It keeps the bytes alive until gRPC has sent them.
grpc::Slice Lent(const SharedBytes& bytes) {
  return {const_cast<char*>(bytes.data()), bytes.size(),
          [](void* owner) { delete static_cast<SharedBytes*>(owner); }, new SharedBytes(bytes)};
}

void AddArtifact(int number, const std::string& name, const SharedBytes& data, Slices& slices,
                 size_t whole_size = 0) {
  v1::Artifact head;
  head.set_name(name);
  head.set_whole_size(whole_size);
  const std::string start =
      head.SerializeAsString() + FieldStart(v1::Artifact::kDataFieldNumber, data.size());
  slices.emplace_back(FieldStart(number, start.size() + data.size()) + start);
  if (data.size() > 0) slices.push_back(Lent(data));
}

v1::CacheInfo CacheInfoOf(const Reply& reply) {
  v1::CacheInfo info;
  info.set_key(reply.key);
  info.set_hit(reply.cache_hit);
  return info;
}

}  // namespace

grpc::ByteBuffer Serialized(const google::protobuf::MessageLite& message) {
  const grpc::Slice bytes(message.SerializeAsString());
  return {&bytes, 1};
}

grpc::ByteBuffer UnaryResponse(const Reply& reply) {
  v1::CompileResponse response;
  *response.mutable_cache() = CacheInfoOf(reply);
  Slices slices = {response.SerializeAsString() +
                       FieldStart(v1::CompileResponse::kReportFieldNumber, reply.report.size()),
                   Lent(reply.report)};
  for (const auto& [name, data] : reply.artifacts)
    AddArtifact(v1::CompileResponse::kArtifactsFieldNumber, name, data, slices);
  return {slices.data(), slices.size()};
}

bool ReplyChunks::Next(grpc::ByteBuffer& message) {
  using Response = v1::CompileStreamResponse;
  if (part_ == std::ssize(reply_.artifacts)) return false;
  if (part_ == -2) {
    Response response;
    *response.mutable_cache() = CacheInfoOf(reply_);
    message = Serialized(response);
    ++part_;
    return true;
  }
  const SharedBytes& whole = part_ == -1 ? reply_.report : reply_.artifacts[part_].data;
  const SharedBytes chunk = whole.Slice(offset_, kChunkBytes);
  Slices slices;
  if (part_ == -1) {
    slices = {FieldStart(Response::kReportChunkFieldNumber, chunk.size()), Lent(chunk)};
  } else {
    AddArtifact(Response::kArtifactChunkFieldNumber, reply_.artifacts[part_].name, chunk, slices,
                offset_ == 0 && chunk.size() < whole.size() ? whole.size() : 0);
  }
  message = grpc::ByteBuffer(slices.data(), slices.size());
  offset_ += kChunkBytes;
  if (offset_ >= whole.size()) {
    offset_ = 0;
    ++part_;
  }
  return true;
}

}  // namespace nforge::server
