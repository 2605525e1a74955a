#include "commands/rewriter.h"

#include <fcntl.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/spawning.h"
#include "base/text.h"
#include "base/unnamed_file.h"
#include "base/wording.h"
#include "data/formats/torch_save.h"

namespace mpsrun {
namespace {

// Python ends when its standard input does, and so with this process. Returns what it has printed.
std::string run_python(std::vector<std::string> command) {
  constexpr size_t most_bytes = 1 << 16;
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  const Descriptor theirs(ends[0]);
  const Descriptor ours(ends[1]);
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  const Descriptor printed = make_unnamed_file();
  const std::string python = command.front();
  pid_t id = 0;
  const int failure =
      spawn(id, std::move(command), own_environment(),
            {{theirs.number(), STDIN_FILENO}, {printed.number(), STDOUT_FILENO}, {printed.number(), STDERR_FILENO}},
            ProcessGroup::Own);
  if (failure != 0)
    throw Error(ExitCode::InternalFault, concat("cannot start ", python, ": ", std::strerror(failure)),
                "Writing a .pt2 needs a Python with torch. The variable MPSRUN_PYTHON names one.");
  wait_for_process(id);
  return printed.read_at(0, most_bytes);
}

}  // namespace

std::string Rewriter::hand_over(const Leaves& values) {
  const std::string name = concat("values", files_++);
  write_whole_file(folder_.required_path() / name, encode_torch_save(values));
  return name;
}

void Rewriter::run(Json request) const {
  const std::filesystem::path& folder = folder_.required_path();
  request["libraries"] = job_.libraries;
  request["seed"] = job_.seed;
  write_whole_file(folder / "request.json", print_json(request));
  std::vector<std::string> command = job_.rewriter;
  command.push_back(folder.string());
  const std::string printed = run_python(command);
  if (!printed.empty()) progress_.log(printed);
  if (!std::filesystem::exists(folder / "result.json"))
    throw Error(ExitCode::InternalFault, command.front() + " ended without a result", "-v shows what it has printed.");
  const Json result = parse_json(read_file(folder / "result.json", ExitCode::InternalFault));
  if (result.contains("error"))
    throw Error(result.at("exit_code").get<ExitCode>(), text_of(result.at("error").at("message")),
                text_of(result.at("error").at("hint")));
}

std::vector<c10::IValue> Rewriter::outputs_for(const std::string& inputs, const std::string& device) const {
  std::vector<c10::IValue> values;
  for (const Leaf& leaf : read_torch_save(ZipReader(folder_.required_path() / concat(inputs, '.', device))))
    values.push_back(leaf.value);
  return values;
}

void Rewriter::keep_as(const std::filesystem::path& path) const {
  constexpr size_t block_bytes = 1 << 22;
  const Descriptor source(open(written().c_str(), O_RDONLY | O_CLOEXEC));
  const WholeFile target(path);
  const auto size = static_cast<off_t>(std::filesystem::file_size(written()));
  for (off_t offset = 0; offset < size;) {
    const std::string block = source.read_at(offset, block_bytes);
    if (block.empty()) throw cannot_write(path, errno);
    target.append(block);
    offset += std::ssize(block);
  }
  target.commit();
}

}  // namespace mpsrun
