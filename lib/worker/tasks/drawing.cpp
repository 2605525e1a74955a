#include "tasks/drawing.h"

#include <ATen/ops/tensor.h>

#include <array>
#include <ranges>

#include "base/json.h"
#include "base/text.h"
#include "base/unicode.h"

namespace mpsrun {
namespace {

using Colour = std::array<int64_t, 3>;

constexpr int64_t glyph_width = 3;
constexpr int64_t glyph_height = 5;
constexpr size_t longest_caption = 60;

// Each octal digit is a row of three dots.
constexpr std::string_view glyph_names = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.,-_'/%()&+: ";
constexpr std::array<uint16_t, glyph_names.size()> glyphs{
    025755, 065656, 034443, 065556, 074647, 074644, 034553, 055755, 072227, 011152, 055655, 044447, 057755,
    065555, 025552, 065644, 025573, 065655, 034216, 072222, 055557, 055552, 055775, 055255, 055222, 071247,
    075557, 026227, 061247, 061216, 055711, 074616, 034757, 071222, 075757, 075716, 000002, 000024, 000700,
    000007, 022000, 011244, 051245, 012221, 042224, 025273, 002720, 002020, 000000};

// Bright enough for black letters. Neighbouring classes are far apart.
Colour colour_of(int64_t index) {
  const double hue = std::fmod(static_cast<double>(index) * 0.618034, 1) * 6;
  const auto level = [&](double centre) {
    const double distance = std::abs(std::remainder(hue - centre, 6));
    return static_cast<int64_t>(255 - 175 * std::clamp(distance - 1, 0.0, 1.0));
  };
  return {level(0), level(2), level(4)};
}

at::Tensor as_tensor(const Colour& colour) { return at::tensor(at::IntArrayRef(colour), at::kLong).to(at::kByte); }

// What lies outside the picture is left out.
void fill(const at::Tensor& pixels, int64_t left, int64_t top, int64_t width, int64_t height, const Colour& colour) {
  const auto inside = [](int64_t position) { return std::max<int64_t>(position, 0); };
  pixels.slice(0, inside(top), inside(top + height))
      .slice(1, inside(left), inside(left + width))
      .copy_(as_tensor(colour));
}

// In capitals without accents. A label in another script is shown as its class.
std::string caption_of(const std::string& label, int64_t index) {
  std::string caption;
  for (const char32_t character : characters_of(in_normal_form(as_utf8(label), NormalForm::Nfkd))) {
    const bool is_accent = character >= 0x300 && character < 0x370;
    if (is_accent) continue;
    if (character > '~') return concat("CLASS ", index);
    const auto capital = static_cast<char>(std::toupper(static_cast<int>(character)));
    caption += glyph_names.find(capital) == std::string_view::npos ? '_' : capital;
  }
  return caption.substr(0, longest_caption);
}

int64_t dot_size(const at::Tensor& pixels) {
  return std::max<int64_t>(std::max(pixels.size(0), pixels.size(1)) / 300, 2);
}

int64_t caption_height(const at::Tensor& pixels) { return (glyph_height + 2) * dot_size(pixels); }

void draw_caption(const at::Tensor& pixels, int64_t left, int64_t top, const std::string& caption,
                  const Colour& colour) {
  const int64_t dot = dot_size(pixels);
  const int64_t width = (std::ssize(caption) * (glyph_width + 1) + 1) * dot;
  left = std::max<int64_t>(std::min(left, pixels.size(1) - width), 0);
  fill(pixels, left, top, width, caption_height(pixels), colour);
  for (const char name : caption) {
    const uint32_t glyph = glyphs.at(glyph_names.find(name));
    constexpr uint32_t dots = glyph_width * glyph_height;
    for (uint32_t i = 0; i < dots; ++i) {
      if ((glyph >> (dots - 1 - i) & 1U) != 0)
        fill(pixels, left + (1 + i % glyph_width) * dot, top + (1 + i / glyph_width) * dot, dot, dot, {});
    }
    left += (glyph_width + 1) * dot;
  }
}

}  // namespace

at::Tensor in_rgb(const at::Tensor& decoded) {
  const at::Tensor colours = decoded.narrow(2, 0, decoded.size(2) < 3 ? 1 : 3).expand({-1, -1, 3});
  return (colours.is_floating_point() ? colours.round().to(at::kByte) : colours).contiguous();
}

void draw_detections(const at::Tensor& pixels, const std::vector<Detection>& detections) {
  const int64_t line = dot_size(pixels);
  for (const Detection& detection : detections) {
    // An edge outside the photo is drawn on its border.
    const auto edge = [&](size_t i) {
      return std::clamp<int64_t>(detection.box[i], 0, pixels.size(i % 2 == 0 ? 1 : 0));
    };
    const auto [left, top, right, bottom] = std::array{edge(0), edge(1), edge(2), edge(3)};
    for (const int64_t x : {left, right - line}) fill(pixels, x, top, line, bottom - top, colour_of(detection.index));
    for (const int64_t y : {top, bottom - line}) fill(pixels, left, y, right - left, line, colour_of(detection.index));
  }
  // The likeliest is drawn last, and so stays legible.
  for (const Detection& detection : std::views::reverse(detections)) {
    const std::string caption =
        concat(caption_of(detection.label, detection.index), ' ', std::lround(detection.score * 100), '%');
    draw_caption(pixels, detection.box[0], std::max<int64_t>(detection.box[1] - caption_height(pixels), 0), caption,
                 colour_of(detection.index));
  }
}

void draw_segments(const at::Tensor& pixels, const at::Tensor& classes, const std::vector<Segment>& segments) {
  const at::Tensor dimmed = pixels.floor_divide(2);
  for (const Segment& segment : segments)
    pixels.copy_(dimmed.add(as_tensor(colour_of(segment.index)).floor_divide(2))
                     .where(classes.eq(segment.index).unsqueeze(2), pixels));
  int64_t top = 0;
  for (const Segment& segment : segments) {
    if (top + caption_height(pixels) > pixels.size(0) / 2) break;
    draw_caption(pixels, 0, top, caption_of(segment.label, segment.index), colour_of(segment.index));
    top += caption_height(pixels);
  }
}

}  // namespace mpsrun
