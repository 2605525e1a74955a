#include "protocol/channel.h"

#include <array>
#include <mutex>

namespace mpsrun {

// A message is its length in decimal, a newline, and its bytes.
bool Channel::send(std::string_view message) const {
  static std::mutex sending;
  const std::scoped_lock lock(sending);
  return socket_.write_all(std::to_string(message.size()) + '\n' + std::string(message));
}

bool Channel::read_more() {
  std::array<char, 65536> buffer{};
  const ssize_t count = read(socket_.number(), buffer.data(), buffer.size());
  if (count < 0) return errno == EINTR;
  pending_.append(buffer.data(), static_cast<size_t>(count));
  return count > 0;
}

std::optional<std::string> Channel::take_message() {
  const size_t newline = pending_.find('\n');
  if (newline == std::string::npos) return std::nullopt;
  const size_t length = std::stoull(pending_.substr(0, newline));
  if (pending_.size() - newline - 1 < length) return std::nullopt;
  std::string message = pending_.substr(newline + 1, length);
  pending_.erase(0, newline + 1 + length);
  return message;
}

std::optional<std::string> Channel::receive() {
  do {
    if (auto message = take_message()) return message;
  } while (read_more());
  return std::nullopt;
}

}  // namespace mpsrun
