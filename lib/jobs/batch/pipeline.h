// The threads that decode items and write answers, beside the one that uses the device.
#pragma once

#include <future>
#include <thread>

#include "jobs/batch/answering.h"
#include "jobs/batch/binding.h"

namespace mpsrun {

class Pipeline {
 public:
  Pipeline(const ItemBinder& binder, const Answerer& answerer, size_t group_size, const Progress& progress);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  // The next item in the order in which they were sent, or nothing at the end.
  std::optional<Work> next();

  void answer(Work work);

  // Waits for the last answers. Throws what stopped one from being written.
  void finish(Findings& findings);

 private:
  void start(const std::function<void()>& loop);
  void decode(const ItemBinder& binder);
  void write(const Answerer& answerer);
  void stop_reading();
  void join();

  const Progress& progress_;
  std::mutex taking_;  // Keeps `decoded_` in the order of the orders.
  Queue<std::future<Work>> decoded_;
  Queue<Work> finished_;
  std::mutex reporting_;
  Findings findings_;
  std::exception_ptr failure_;
  std::vector<std::thread> threads_;
};

}  // namespace mpsrun
