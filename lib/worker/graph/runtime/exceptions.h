// Classifies libtorch's exceptions. They have few types, so this is the one place that reads their text.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "base/error.h"

namespace mpsrun {

enum class Failure : uint8_t {
  OutOfMemory,
  LostCommandBuffer,  // No operator is to blame for it.
  FileAccess,         // The guard on files stopped the model.
  LostOneDnnWeights,  // The file was saved after optimize_for_inference.
  OtherSchema,        // The file calls an operator as another version of PyTorch has it.
  SharedAttributes,   // Freezing met attributes that share memory.
  MayBeAboutDtypes,
  Other,
};

Failure classify(const std::exception& error);

inline bool is_out_of_memory(const std::exception& error) { return classify(error) == Failure::OutOfMemory; }

// The operator that MPS says it has no kernel for.
std::optional<std::string> missing_kernel_in(const std::exception& error);

// The operator that libtorch has run on the CPU by itself, if this warning says so.
std::optional<std::string> fallback_in_warning(const std::string& warning);

// The operator or class that a file names and libtorch does not know: "torchvision::nms".
std::optional<std::string> unknown_operator_in(const std::exception& error);

// An exception's text without a C++ backtrace.
std::string message_of(const std::exception& error);

// The cause and the line out of an interpreter's traceback.
Problem explain_exception(const std::exception& error);

}  // namespace mpsrun
