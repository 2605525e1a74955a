#include "jobs/batch/binding.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "model/source.h"

namespace mpsrun {

ItemBinder::ItemBinder(Subject& subject) : subject_(subject), context_(input_context(subject)) {
  TensorMaker maker(context_.hints, subject.job().seed);
  ValueReader reader(maker, context_.preprocessing);
  shared_ = bind_given(subject.schema(), subject.job().inputs, reader, true);
}

void ItemBinder::fill(Work& work) const {
  const Item& item = work.item;
  if (item.defect) throw Error(ExitCode::BadInput, *item.defect);
  work.arguments = complete_arguments(subject_, context_, [&](ValueReader& reader) {
    Given given = item.record.empty() ? bind_file(subject_.schema(), shared_, item.path, reader)
                                      : bind_record(subject_.schema(), parse_json(item.record), reader);
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i]) work.own.push_back(i);
      if (!given[i]) given[i] = shared_[i];
    }
    return given;
  });
  for (const size_t i : work.own) work.form += concat(i, ':', form_of({work.arguments.values[i]}));
}

Work ItemBinder::bind(Item item) const {
  Work work{std::move(item)};
  try {
    fill(work);
  } catch (const Error& error) {
    work.error = error;
  } catch (const std::exception& error) {
    work.error = Error(ExitCode::BadInput, first_line(message_of(error)));
  }
  return work;
}

}  // namespace mpsrun
