#include "commands/batch/item_threads.h"

#include <ATen/Parallel.h>

namespace mpsrun {
namespace {

constexpr size_t most_decoders = 16;
constexpr size_t most_findings = 20;

size_t decoder_count() { return std::clamp<size_t>(at::get_num_threads(), 1, most_decoders); }

}  // namespace

ItemThreads::ItemThreads(ItemBinder& binder, const ResultEncoder& encoder, size_t group_size, const Context& context)
    : context_(context), decoded_(decoder_count() + 2 * group_size), finished_(decoder_count() + 2 * group_size) {
  const int own_threads = at::get_num_threads();
  const size_t decoders = decoder_count();
  for (size_t i = 0; i < decoders; ++i) start([&] { decode(binder); });
  for (size_t i = 0; i <= decoders / 4; ++i) start([&] { write(encoder); });
  at::set_num_threads(own_threads);
}

ItemThreads::~ItemThreads() { join(); }

// Each thread would otherwise start an OpenMP team of its own. The count is partly global, so one sets it at a time.
void ItemThreads::start(const std::function<void()>& loop) {
  std::promise<void> started;
  const std::future<void> ready = started.get_future();
  threads_.emplace_back([loop, started = std::move(started)]() mutable {
    at::internal::lazy_init_num_threads();
    at::set_num_threads(1);
    started.set_value();
    loop();
  });
  ready.wait();
}

void ItemThreads::decode(ItemBinder& binder) {
  for (;;) {
    std::unique_lock lock(taking_);
    std::optional<Item> item = context_.orders().pop().value_or(Order()).item;
    if (item && item->sets_columns) {
      binder.learn_columns(*item);
      continue;
    }
    std::promise<BoundItem> bound;
    if (!item || !decoded_.push(bound.get_future())) break;
    lock.unlock();
    if (item->suspect) context_.send({Stage::Inputs});
    bound.set_value(binder.bind(std::move(*item)));
  }
  stop_reading();
}

void ItemThreads::write(const ResultEncoder& encoder) {
  while (const auto bound = finished_.pop()) {
    Findings findings = bound->arguments.findings;
    std::ranges::copy(bound->warnings, std::back_inserter(findings));
    try {
      // An item that rebuilds the state only shows that the worker is alive.
      context_.send(
          {.answer = bound->sent.rebuilds_state ? std::nullopt : std::optional(encoder.answer(*bound, findings))});
    } catch (const std::exception&) {
      const std::scoped_lock lock(reporting_);
      failure_ = std::current_exception();
      stop_reading();
    }
    const std::scoped_lock lock(reporting_);
    for (const Finding& finding : findings) {
      if (findings_.size() < most_findings) add_once(findings_, finding);
    }
  }
}

void ItemThreads::stop_reading() {
  context_.orders().close();
  decoded_.close();
}

std::optional<BoundItem> ItemThreads::next() {
  auto bound = decoded_.pop();
  return bound ? std::optional(bound->get()) : std::nullopt;
}

void ItemThreads::answer(BoundItem bound) { finished_.push(std::move(bound)); }

void ItemThreads::join() {
  stop_reading();
  finished_.close();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void ItemThreads::finish(Findings& findings) {
  join();
  findings.insert(findings.end(), findings_.begin(), findings_.end());
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace mpsrun
