#include "protocol/quantization.h"

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {

std::string describe_figures(const QuantizationCost& cost) {
  const auto share = [](double fraction) { return format_number(fraction * 100) + '%'; };
  std::vector<std::string> parts;
  if (cost.kl_divergence) parts.push_back("KL divergence " + format_number(*cost.kl_divergence, 2));
  if (cost.top_agreement)
    parts.push_back(concat("same top ", cost.tokens ? "token " : "class ", share(*cost.top_agreement)));
  if (cost.rank_agreement) parts.push_back(concat("same order for ", share(*cost.rank_agreement), " of pairs"));
  if (cost.perplexity && cost.original_perplexity)
    parts.push_back(concat("perplexity ", format_number(*cost.perplexity, 4), ", from ",
                           format_number(*cost.original_perplexity, 4)));
  if (cost.min_cosine) parts.push_back("least cosine " + format_number(*cost.min_cosine, 5));
  if (cost.max_abs_error) parts.push_back("largest error " + format_number(*cost.max_abs_error, 2));
  return join(parts, "; ");
}

std::string describe_sample(const QuantizationCost& cost) {
  return concat("against the original, on ", cost.is_built_in ? "only " : "", cost.sample,
                cost.tokens ? concat(" (", count_of(*cost.tokens, "token"), ')') : "");
}

}  // namespace mpsrun
