#ifndef NFORGE_SERVER_RPC_REPLY_CHUNKS_H_
#define NFORGE_SERVER_RPC_REPLY_CHUNKS_H_

#include <grpcpp/support/byte_buffer.h>

#include <utility>

#include "neutron/v1/compile_service.pb.h"
#include "server/session/reply.h"

namespace nforge::server {

grpc::ByteBuffer Serialized(const google::protobuf::MessageLite& message);

// A result as the one message of Compile. Here and below, the artifacts' bytes are not copied.
grpc::ByteBuffer UnaryResponse(const Reply& reply);

// Cuts a result into the messages of CompileStream.
class ReplyChunks {
 public:
  // Well under the 4 MB that gRPC clients accept by default.
  static constexpr size_t kChunkBytes = size_t{1} << 20;

  explicit ReplyChunks(Reply reply) : reply_(std::move(reply)) {}

  // False after the last one.
  bool Next(grpc::ByteBuffer& message);

 private:
  Reply reply_;
  // -2 is the cache's answer, -1 the report, and the rest are artifacts.
  int part_ = -2;
  size_t offset_ = 0;
};

}  // namespace nforge::server

#endif  // NFORGE_SERVER_RPC_REPLY_CHUNKS_H_
