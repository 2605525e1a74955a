#include "device/metal_errors.h"

#include <c10/util/Exception.h>
#include <fcntl.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/descriptor.h"
#include "base/text.h"
#include "base/waiting.h"

namespace mpsrun {
namespace {

constexpr std::string_view failure_words = "command buffer exited with error status";

class StandardErrorRelay {
 public:
  StandardErrorRelay() : outside_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) {
    std::array<int, 2> ends{};
    TORCH_CHECK(pipe(ends.data()) == 0, "cannot make a pipe");
    inside_ = Descriptor(ends[0]);
    fcntl(inside_.number(), F_SETFL, O_NONBLOCK);
    dup2(Descriptor(ends[1]).number(), STDERR_FILENO);
    // Without a reader, a model that prints much would block.
    std::thread([this] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      while (true) {
        wait_for_input({inside_.number()}, HUGE_VAL);
        pass_on();
      }
    }).detach();
  }

  void pass_on() {
    const std::scoped_lock lock(reading_);
    std::array<char, 4096> block{};
    while (const size_t count = std::max<ssize_t>(read(inside_.number(), block.data(), block.size()), 0)) {
      const std::string_view text(block.data(), count);
      outside_.write_all(text);
      recent_ += text;
      const bool has_failed = contains(recent_, failure_words);
      if (has_failed) has_failed_ = true;
      recent_.erase(0, has_failed ? recent_.size() : recent_.size() - std::min(recent_.size(), failure_words.size()));
    }
  }

  bool take_failure() { return has_failed_.exchange(false); }

 private:
  Descriptor outside_;
  Descriptor inside_;
  std::mutex reading_;
  std::string recent_;  // The words may come in two parts.
  std::atomic<bool> has_failed_ = false;
};

// Never destroyed, since its thread never ends.
std::atomic<StandardErrorRelay*> relay = nullptr;

}  // namespace

void watch_standard_error() {
  if (relay == nullptr) relay = new StandardErrorRelay();
}

void flush_standard_error() {
  if (relay != nullptr) relay.load()->pass_on();
}

void require_no_failed_command_buffer() {
  flush_standard_error();
  TORCH_CHECK(relay == nullptr || !relay.load()->take_failure(),
              "a Metal command buffer failed, so the results of the call are lost");
}

}  // namespace mpsrun
