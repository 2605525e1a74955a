// The threads that decode items and write answers, beside the one that uses the device.
#pragma once

#include <future>
#include <thread>

#include "commands/batch/item_binder.h"
#include "commands/batch/result_encoder.h"
#include "commands/context.h"

namespace mpsrun {

class ItemThreads {
 public:
  ItemThreads(ItemBinder& binder, const ResultEncoder& encoder, size_t group_size, const Context& context);
  ItemThreads(const ItemThreads&) = delete;
  ItemThreads& operator=(const ItemThreads&) = delete;
  ~ItemThreads();

  // The next item in the order in which they were sent, or nothing at the end.
  std::optional<BoundItem> next();

  void answer(BoundItem bound);

  // Waits for the last answers. Throws what stopped one from being written.
  void finish(Findings& findings);

 private:
  void start(const std::function<void()>& loop);
  void decode(ItemBinder& binder);
  void write(const ResultEncoder& encoder);
  void stop_reading();
  void join();

  const Context& context_;
  std::mutex taking_;  // Keeps `decoded_` in the order in which items arrived.
  Queue<std::future<BoundItem>> decoded_;
  Queue<BoundItem> finished_;
  std::mutex reporting_;
  Findings findings_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace mpsrun
