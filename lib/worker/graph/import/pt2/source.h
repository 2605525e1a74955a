// A .pt2 file, as torch.export.save writes it.
#pragma once

#include "data/formats/zip.h"
#include "graph/import/model_source.h"

namespace mpsrun::pt2 {

// The archive's checksums have been verified. Throws BadModelFile, whose message starts with "it".
std::unique_ptr<ModelSource> open_source(ZipReader archive);

}  // namespace mpsrun::pt2
