#include "server/workers/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "core/base/status_macros.h"
#include "host/files/mapped.h"
#include "host/files/shareable.h"
#include "host/observer/clock.h"

namespace nforge::server {
namespace {

// A frame is the number of its parts, a Place for each, the bytes of those that are not in a file,
// and then for each that is, one byte which carries the descriptor.
struct Place {
  static constexpr uint64_t kInline = UINT64_MAX;

  uint64_t size = 0;
  uint64_t offset_in_file = kInline;
};

constexpr auto kCheckEvery = std::chrono::milliseconds(20);

// The reads and writes of one frame.
class Transfer {
 public:
  Transfer(int socket, const Channel::Check& check) : socket_(socket), check_(check) {}

  absl::Status Write(std::span<iovec> pieces, int file = -1) {
    while (!pieces.empty()) {
      msghdr message = {.msg_iov = pieces.data(),
                        .msg_iovlen = std::min<size_t>(pieces.size(), IOV_MAX)};
      if (file >= 0) {
        AddControl(message);
        *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &file, sizeof file);
      }
      NFORGE_ASSIGN_OR_RETURN(
          size_t sent, Await(sendmsg(socket_, &message, MSG_DONTWAIT | MSG_NOSIGNAL), POLLOUT));
      for (; !pieces.empty() && sent >= pieces[0].iov_len; pieces = pieces.subspan(1))
        sent -= pieces[0].iov_len;
      if (sent > 0)
        pieces[0] = {static_cast<char*>(pieces[0].iov_base) + sent, pieces[0].iov_len - sent};
    }
    return absl::OkStatus();
  }

  absl::Status Read(void* data, size_t size, int* file = nullptr) {
    for (size_t done = 0; done < size;) {
      iovec rest = {static_cast<char*>(data) + done, size - done};
      msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
      if (file != nullptr) AddControl(message);
      NFORGE_ASSIGN_OR_RETURN(const size_t count,
                              Await(recvmsg(socket_, &message, MSG_DONTWAIT), POLLIN));
      if (const cmsghdr* header = CMSG_FIRSTHDR(&message);
          count > 0 && header != nullptr && file != nullptr)
        std::memcpy(file, CMSG_DATA(header), sizeof *file);
      done += count;
    }
    return absl::OkStatus();
  }

 private:
  void AddControl(msghdr& message) {
    message.msg_control = control_;
    message.msg_controllen = sizeof control_;
  }

  // Takes what a read or a write returned. If that could move nothing, it waits, and returns 0.
  absl::StatusOr<size_t> Await(ssize_t count, int16_t events) {
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
      return absl::UnavailableError("the other process is gone");
    pollfd socket = {socket_, events};
    if (count < 0) poll(&socket, 1, check_ ? static_cast<int>(kCheckEvery.count()) : -1);
    if (check_ && Clock::now() - checked_ >= kCheckEvery) {
      checked_ = Clock::now();
      NFORGE_RETURN_IF_ERROR(check_());
    }
    return std::max<ssize_t>(count, 0);
  }

  const int socket_;
  const Channel::Check& check_;
  Clock::time_point checked_ = Clock::now();
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(int))] = {};
};

absl::StatusOr<SharedBytes> ReceiveFile(Transfer& transfer, const Place& place) {
  char carrier = 0;
  int file = -1;
  NFORGE_RETURN_IF_ERROR(transfer.Read(&carrier, 1, &file));
  const absl::Cleanup closer = [file] { close(file); };
  NFORGE_ASSIGN_OR_RETURN(const SharedBytes bytes,
                          host::MapOpenFile(file, place.offset_in_file + place.size));
  return bytes.Slice(place.offset_in_file);
}

}  // namespace

Channel::~Channel() { close(socket_); }

absl::Status Channel::Send(const Frame& frame, const Check& check) const {
  uint64_t count = frame.size();
  std::vector<Place> places(count);
  std::vector<iovec> pieces = {{&count, sizeof count}, {places.data(), count * sizeof(Place)}};
  std::vector<int> files;
  for (size_t i = 0; i < count; ++i) {
    places[i].size = frame[i].size();
    if (const std::optional<host::MemoryFilePlace> shared = host::FindMemoryFile(frame[i].view())) {
      places[i].offset_in_file = shared->offset;
      files.push_back(shared->file);
    } else if (frame[i].size() > 0) {
      pieces.push_back({const_cast<char*>(frame[i].data()), frame[i].size()});
    }
  }
  Transfer transfer(socket_, check);
  NFORGE_RETURN_IF_ERROR(transfer.Write(pieces));
  for (const int file : files) {
    char carrier = 0;
    iovec piece = {&carrier, 1};
    NFORGE_RETURN_IF_ERROR(transfer.Write({&piece, 1}, file));
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> Channel::Receive(bool takes_files, uint64_t max_bytes,
                                       const Check& check) const {
  const auto malformed = [] {
    return absl::UnavailableError("the other process sent a bad frame");
  };
  // More than a graph has nodes.
  constexpr uint64_t kMaxParts = uint64_t{1} << 23;
  Transfer transfer(socket_, check);
  uint64_t count = 0, total = 0;
  NFORGE_RETURN_IF_ERROR(transfer.Read(&count, sizeof count));
  if (count == 0 || count > kMaxParts) return malformed();
  std::vector<Place> places(count);
  NFORGE_RETURN_IF_ERROR(transfer.Read(places.data(), count * sizeof(Place)));
  for (const Place& place : places) {
    const bool is_inline = place.offset_in_file == Place::kInline;
    if (is_inline ? place.size > max_bytes - total : !takes_files) return malformed();
    total += is_inline ? place.size : 0;
  }
  const std::shared_ptr<char[]> bytes = std::make_shared_for_overwrite<char[]>(total);
  NFORGE_RETURN_IF_ERROR(transfer.Read(bytes.get(), total));
  Frame frame;
  const char* next = bytes.get();
  for (const Place& place : places) {
    if (place.offset_in_file == Place::kInline) {
      frame.emplace_back(bytes,
                         std::string_view(std::exchange(next, next + place.size), place.size));
    } else {
      NFORGE_ASSIGN_OR_RETURN(frame.emplace_back(), ReceiveFile(transfer, place));
    }
  }
  return frame;
}

}  // namespace nforge::server
