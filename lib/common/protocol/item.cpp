#include "protocol/item.h"

#include "base/text.h"
#include "protocol/codec.h"

namespace mpsrun {

ItemResult failed_result(const Item& item, const Error& error) {
  return {item.index,
          concat(R"({"id":)", item.id, R"(,"error":)", to_json_line(error.problem()), R"(,"exit_code":)",
                 static_cast<int>(error.code()), '}'),
          error.code(), error.problem().message};
}

}  // namespace mpsrun
