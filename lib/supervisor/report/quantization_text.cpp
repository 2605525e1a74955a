#include "report/quantization_text.h"

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

std::string describe_weights(const Quantization& quantization) {
  std::vector<std::string> counts;
  if (quantization.weights_in_4_bits > 0) counts.push_back(concat(quantization.weights_in_4_bits, " in 4 bits"));
  if (quantization.weights_in_8_bits > 0) counts.push_back(concat(quantization.weights_in_8_bits, " in 8 bits"));
  return concat(join(counts, " and "), ": ", format_bytes(quantization.bytes_after), ", from ",
                format_bytes(quantization.bytes_before));
}

}  // namespace

void add_quantization_sections(Page& page, const Quantization& quantization) {
  page.section({"Quantized", Style::Bold}, {{{describe_weights(quantization)}}});
  if (!quantization.cost) return;
  const QuantizationCost& cost = *quantization.cost;
  const std::string sample = describe_sample(cost) + (quantization.is_stored ? ", when the file was written" : "");
  Rows rows{{{describe_figures(cost)}}, {{sample, Style::Dim}}};
  if (!quantization.is_stored) rows.push_back({{"mpsrun compare measures it on all of your own data.", Style::Dim}});
  page.section({"Cost", Style::Bold}, rows);
}

}  // namespace mpsrun
