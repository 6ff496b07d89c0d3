#include "server/rpc/reply_chunks.h"

#include <utility>

namespace nforge {

neutron::v1::CompileResponse UnaryResponse(CompileResult result) {
  neutron::v1::CompileResponse response;
  response.mutable_cache()->set_key(result.report.cache_key().digest());
  response.mutable_cache()->set_hit(result.cache_hit);
  *response.mutable_report() = std::move(result.report);
  for (const Artifact& artifact : result.artifacts) {
    neutron::v1::Artifact& copy = *response.add_artifacts();
    copy.set_name(artifact.name);
    copy.set_data(artifact.data.view());
  }
  return response;
}

ReplyChunks::ReplyChunks(CompileResult result)
    : result_(std::move(result)), report_(result_.report.SerializeAsString()) {}

bool ReplyChunks::Next(neutron::v1::CompileStreamResponse& message) {
  if (part_ == std::ssize(result_.artifacts)) return false;
  std::string_view whole;
  if (part_ == -2) {
    message.mutable_cache()->set_key(result_.report.cache_key().digest());
    message.mutable_cache()->set_hit(result_.cache_hit);
  } else if (part_ == -1) {
    whole = report_;
    message.set_report_chunk(whole.substr(offset_, kChunkBytes));
  } else {
    whole = result_.artifacts[part_].data.view();
    message.mutable_artifact_chunk()->set_name(result_.artifacts[part_].name);
    message.mutable_artifact_chunk()->set_data(whole.substr(offset_, kChunkBytes));
  }
  offset_ += kChunkBytes;
  if (offset_ >= whole.size()) {
    offset_ = 0;
    ++part_;
  }
  return true;
}

}  // namespace nforge
