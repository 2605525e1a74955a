#include "report/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "base/text.h"
#include "base/wording.h"
#include "report/bench_tables.h"

namespace mpsrun {
namespace {

constexpr double width = 860;

class Axis {
 public:
  Axis(const std::vector<double>& values, double from, double to)
      : low_(std::ranges::min(values) / 1.2), high_(std::ranges::max(values) * 1.2), from_(from), to_(to) {}

  double at(double value) const { return std::lerp(from_, to_, std::log(value / low_) / std::log(high_ / low_)); }

  std::vector<double> ticks() const {
    std::vector<double> steps{1, 1.5, 2, 3, 4, 5, 7};
    if (high_ / low_ > 10) steps = {1, 2, 5};
    if (high_ / low_ > 1000) steps = {1};
    std::vector<double> found;
    for (auto power = static_cast<int>(std::floor(std::log10(low_))); std::pow(10, power) < high_; ++power) {
      for (const double step : steps) found.push_back(step * std::pow(10, power));
    }
    std::erase_if(found, [&](double tick) { return tick < low_ || tick > high_; });
    return found;
  }

 private:
  double low_;
  double high_;
  double from_;
  double to_;
};

std::string line(double x1, double y1, double x2, double y2, const std::string& colour = "var(--grid)",
                 double thickness = 1) {
  return concat(R"(<line x1=")", x1, R"(" y1=")", y1, R"(" x2=")", x2, R"(" y2=")", y2, R"(" stroke=")", colour,
                R"(" stroke-width=")", thickness, R"("/>)");
}

std::string label(double x, double y, const char* anchor, const std::string& text,
                  const std::string& colour = "currentColor") {
  return concat(R"(<text x=")", x, R"(" y=")", y + 4, R"(" text-anchor=")", anchor, R"(" fill=")", colour, R"(">)",
                xml_text(text), "</text>\n");
}

std::string chart(double height, const std::string& title, const std::string& body) {
  return concat(R"(<svg role="img" aria-label=")", title, R"(" viewBox="0 0 )", width, ' ', height, "\">\n", body,
                "</svg>\n");
}

std::vector<BenchCase> timed(std::vector<BenchCase> cases) {
  std::erase_if(cases, [](const BenchCase& result) { return result.percentiles_ms.empty(); });
  return cases;
}

// Okabe and Ito's colours, which the colour-blind can tell apart.
std::map<std::string, std::string> colours_of(const std::vector<BenchCase>& cases) {
  constexpr std::array palette{"#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"};
  std::map<std::string, std::string> colours;
  for (const BenchCase& result : cases) colours.emplace(case_name(result), palette.at(colours.size() % palette.size()));
  return colours;
}

struct LineEnd {
  double x;
  double y;
  std::string name;
  std::string colour;
};

// Each name stands at the end of its line, or as little below as keeps it clear of the one above.
std::string names_beside(std::vector<LineEnd> ends) {
  constexpr double text_height = 14;
  std::ranges::sort(ends, {}, &LineEnd::y);
  std::string body;
  double first_free = 0;
  for (const LineEnd& end : ends) {
    const double y = std::max(end.y, first_free);
    body += label(end.x + 10, y, "start", end.name, end.colour);
    first_free = y + text_height;
  }
  return body;
}

}  // namespace

std::string sweep_chart(const std::vector<BenchCase>& all_cases) {
  const std::vector<BenchCase> cases = timed(all_cases);
  if (cases.empty()) return {};
  std::vector<double> sizes;
  std::vector<double> rates;
  for (const BenchCase& result : cases) {
    sizes.push_back(static_cast<double>(result.batch_size));
    rates.push_back(result.items_per_second.value_or(1));
  }
  const Axis x(sizes, 80, 700);
  const Axis y(rates, 280, 30);
  std::string body = label(70, 10, "end", "items/s") + label(390, 320, "middle", "batch size");
  for (const double tick : y.ticks())
    body += line(80, y.at(tick), 700, y.at(tick)) + label(70, y.at(tick), "end", format_number(tick));
  for (const double size : std::set(sizes.begin(), sizes.end()))
    body += label(x.at(size), 298, "middle", format_number(size));
  std::vector<LineEnd> ends;
  for (const auto& [name, colour] : colours_of(cases)) {
    size_t last = SIZE_MAX;
    for (size_t i = 0; i < cases.size(); ++i) {
      if (case_name(cases[i]) != name) continue;
      if (last != SIZE_MAX)
        body += line(x.at(sizes[last]), y.at(rates[last]), x.at(sizes[i]), y.at(rates[i]), colour, 2);
      body +=
          concat(R"(<circle r="4" cx=")", x.at(sizes[i]), R"(" cy=")", y.at(rates[i]), R"(" fill=")", colour, R"("/>)");
      last = i;
    }
    ends.push_back({x.at(sizes[last]), y.at(rates[last]), name, colour});
  }
  return chart(330, "Throughput by batch size", body + names_beside(ends));
}

std::string distribution_chart(const std::vector<BenchCase>& all_cases) {
  const std::vector<BenchCase> cases = timed(all_cases);
  if (cases.empty()) return {};
  constexpr double row_height = 26;
  std::vector<double> ends;
  for (const BenchCase& result : cases) ends.insert(ends.end(), {result.percentiles_ms[0], result.percentiles_ms[99]});
  const Axis x(ends, 200, width - 30);
  const double bottom = row_height * static_cast<double>(cases.size());
  std::string body;
  for (const double tick : x.ticks())
    body += line(x.at(tick), 0, x.at(tick), bottom) + label(x.at(tick), bottom + 12, "middle", format_time(tick));
  const auto colours = colours_of(cases);
  double y = -row_height / 2;
  for (const BenchCase& result : cases) {
    y += row_height;
    const auto at = [&](size_t percent) { return x.at(result.percentiles_ms[percent]); };
    const std::string& colour = colours.at(case_name(result));
    body += label(190, y, "end", concat(case_name(result), ", batch ", result.batch_size)) +
            line(at(0), y, at(99), y, colour, 2) + line(at(10), y, at(90), y, colour, 12) +
            line(at(50), y - 9, at(50), y + 9, "currentColor", 2);
  }
  return chart(bottom + 26, "Times of single calls", body);
}

}  // namespace mpsrun
