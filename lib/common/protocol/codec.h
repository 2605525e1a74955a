// The protocol's structs as bytes on the channel, and the report as JSON.
#pragma once

#include <string>
#include <string_view>

#include "base/json.h"
#include "protocol/event.h"
#include "protocol/job.h"

namespace mpsrun {

std::string encode(const Order& order);
std::string encode(const Event& event);
Order decode_order(std::string_view bytes);
Event decode_event(std::string_view bytes);

// Bytes that are not UTF-8 become U+FFFD.
std::string to_json_text(const Report& report);

std::string to_json_line(const Problem& problem);
std::string to_json_line(const Findings& findings);
std::string to_json_line(const std::vector<RankedClass>& classes);
std::string to_json_line(const TaskAnswer& answer);
std::string to_json_line(const Generation& generation);
std::string to_json_line(const std::vector<OutputAgreement>& outputs);
std::string to_json_line(const PredictionSums& sums);
std::string to_json_line(const Quantization& quantization);
std::vector<OutputAgreement> agreements_from_json(const Json& json);
PredictionSums prediction_sums_from_json(const Json& json);

// These throw BadInput.
TaskAnswer answer_from_json(const Json& json);
Quantization quantization_from_json(std::string_view text);
Report report_from_json(std::string_view text);

}  // namespace mpsrun
