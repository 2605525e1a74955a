// Whole messages over the socket between the supervisor and its worker.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace mpsrun {

// The descriptor on which a worker finds its end of the channel.
inline constexpr int worker_channel_number = 3;

class Channel {
 public:
  explicit Channel(Descriptor socket = Descriptor()) : socket_(std::move(socket)) {}

  int number() const { return socket_.number(); }

  // For any thread. Returns false if the other end is gone.
  bool send(std::string_view message) const;

  // Waits for some bytes. Returns false at the end of the stream.
  bool read_more();

  // The next message, if all of it has been read.
  std::optional<std::string> take_message();

  // Waits for a whole message. Returns nothing at the end of the stream.
  std::optional<std::string> receive();

 private:
  Descriptor socket_;
  std::string pending_;
};

}  // namespace mpsrun
