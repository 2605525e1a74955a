#pragma once

#include "base/queue.h"
#include "protocol/channel.h"
#include "protocol/event.h"

namespace mpsrun {

// On a crash or a request to stop, tells the supervisor which line of the model was running, then dies as it
// would have. Call it on the thread that runs the model.
void report_crashes_on(const Channel& channel);

// Queues what the supervisor sends, and ends this process when the supervisor is gone.
void follow_supervisor(Channel& channel, Queue<Order>& orders);

}  // namespace mpsrun
