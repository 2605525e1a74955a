// A TorchScript file, as a zip archive or a flatbuffer.
#pragma once

#include <filesystem>

#include "graph/import/identify.h"
#include "graph/import/mapped_records.h"
#include "graph/import/model_source.h"

namespace mpsrun::torchscript {

std::unique_ptr<ModelSource> open_source(const ModelArchive& archive, const ArchiveFacts& facts);

}  // namespace mpsrun::torchscript
