// Some builds of libtorch bring a std::filesystem of their own, which must not be the one that is linked.
#include "base/whole_file.h"
#include "testing.h"

namespace mpsrun {
namespace {

TEST_CASE("a temporary folder is removed with its files, in a program that links libtorch") {
  std::filesystem::path file;
  {
    const TemporaryFolder folder;
    file = folder.path() / "file";
    write_whole_file(file, "text");
    CHECK(std::filesystem::exists(file));
  }
  CHECK_FALSE(std::filesystem::exists(file.parent_path()));
}

}  // namespace
}  // namespace mpsrun
