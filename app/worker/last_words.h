#pragma once

#include "protocol/channel.h"

namespace mpsrun {

// On a crash or a request to stop, tells the supervisor which line of the model was running, then dies as it
// would have. Call it on the thread that runs the model.
void send_last_words_on(const Channel& channel);

// Ends this process as soon as the supervisor is gone.
void follow_supervisor(const Channel& channel);

}  // namespace mpsrun
