#include "protocol/report.h"

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {

bool names_output(const std::string& given, const std::string& output) {
  return output == given || output == "output." + given;
}

std::string device_label(const std::string& device, const std::string& engine) {
  return engine.empty() || engine == "libtorch" ? device : concat(device, " with ", engine);
}

std::string device_label(const Report& report) {
  return report.device ? device_label(report.device->type, report.engine ? report.engine->name : "") : "the device";
}

std::string describe_size(const BenchCase& result) {
  return result.prompt_tokens ? "a prompt of " + count_of(*result.prompt_tokens, "token")
                              : concat("batch size ", result.batch_size);
}

std::string describe_case(const BenchCase& result) {
  return concat(device_label(result.device, result.engine), " in ", result.dtype, " at ", describe_size(result));
}

}  // namespace mpsrun
