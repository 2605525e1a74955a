// A .pt2 file, as torch.export.save writes it.
#pragma once

#include "graph/import/mapped_records.h"
#include "graph/import/model_source.h"

namespace mpsrun::pt2 {

// The archive's checksums have been verified. Of several programs, `method` chooses one. Throws BadModelFile, whose
// message starts with "it".
std::unique_ptr<ModelSource> open_source(ZipReader archive, const ModelArchive& file, const std::string& method);

}  // namespace mpsrun::pt2
