// Whether a classifier gives an item its true label.
#pragma once

#include "tasks/answerer.h"

namespace mpsrun {

// `label` is a class's name, in any case, or else its index. Throws BadInput if it is neither, or if the outputs hold
// no classes for one item. `ranker` must give all classes.
bool has_right_label(const Answered& answered, const Leaves& outputs, const std::string& label);

}  // namespace mpsrun
