// A benchmark as the tables and sentences that the terminal, Markdown and HTML all show.
#pragma once

#include "protocol/report.h"
#include "report/markup.h"

namespace mpsrun {

std::string case_name(const BenchCase& result);

TextTable cases_table(const Benchmark& benchmark);

// The `most` slowest rows, and one for the rest.
TextTable profile_table(const std::vector<ProfileRow>& rows, const std::string& subject, const std::string& device,
                        size_t most);

// From which batch size each GPU wins, and what failed.
std::vector<std::string> conclusions(const Benchmark& benchmark);

// The chip, system, libtorch, threads and the model's hash.
std::string describe_setting(const Report& report);

std::string bench_markdown(const Report& report);

// One row a case, with plain numbers.
std::string bench_csv(const Benchmark& benchmark);

}  // namespace mpsrun
