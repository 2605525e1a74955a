#include "jobs/batch/pipeline.h"

#include <ATen/Parallel.h>

namespace mpsrun {
namespace {

constexpr size_t most_decoders = 16;
constexpr size_t most_findings = 20;

size_t decoder_count() { return std::clamp<size_t>(at::get_num_threads(), 1, most_decoders); }

}  // namespace

Pipeline::Pipeline(const ItemBinder& binder, const Answerer& answerer, size_t group_size, const Progress& progress)
    : progress_(progress), decoded_(decoder_count() + 2 * group_size), finished_(decoder_count() + 2 * group_size) {
  const int own_threads = at::get_num_threads();
  const size_t decoders = decoder_count();
  for (size_t i = 0; i < decoders; ++i) start([&] { decode(binder); });
  for (size_t i = 0; i <= decoders / 4; ++i) start([&] { write(answerer); });
  at::set_num_threads(own_threads);
}

Pipeline::~Pipeline() { join(); }

// Each thread would otherwise start an OpenMP team of its own. The count is partly global, so one sets it at a time.
void Pipeline::start(const std::function<void()>& loop) {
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

void Pipeline::decode(const ItemBinder& binder) {
  for (;;) {
    std::unique_lock lock(taking_);
    std::optional<Item> item = progress_.orders().pop().value_or(Order()).item;
    std::promise<Work> work;
    if (!item || !decoded_.push(work.get_future())) break;
    lock.unlock();
    if (item->suspect) progress_.send({Stage::Inputs});
    work.set_value(binder.bind(std::move(*item)));
  }
  stop_reading();
}

void Pipeline::write(const Answerer& answerer) {
  while (const auto work = finished_.pop()) {
    Findings findings = work->arguments.findings;
    try {
      // A replayed item only shows that the worker is alive.
      progress_.send({.answer = work->item.replay ? std::nullopt : std::optional(answerer.answer(*work, findings))});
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

void Pipeline::stop_reading() {
  progress_.orders().close();
  decoded_.close();
}

std::optional<Work> Pipeline::next() {
  auto work = decoded_.pop();
  return work ? std::optional(work->get()) : std::nullopt;
}

void Pipeline::answer(Work work) { finished_.push(std::move(work)); }

void Pipeline::join() {
  stop_reading();
  finished_.close();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void Pipeline::finish(Findings& findings) {
  join();
  findings.insert(findings.end(), findings_.begin(), findings_.end());
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace mpsrun
