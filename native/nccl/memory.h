#pragma once

#include <cstdint>
#include <string>

// Fits NCCL's buffers beside TensorFlow's allocator, which takes nearly all of a GPU when it
// starts.
namespace collective::nccl {

// Sets those of NCCL's variables that decide its memory, unless the user has.
void SetMemoryDefaults();

int64_t FreeBytes(int gpu);

// How many channels a new group may have, where its fullest GPU has `free_bytes`. NCCL's buffers
// are a multiple of that number. 0 leaves it to NCCL; anything else comes with one warning.
int LimitChannels(int64_t free_bytes, int group_size);

// What to add to an error message of CUDA's or NCCL's. It is empty for other faults.
std::string AdviceIfOutOfMemory(const std::string& message);

}  // namespace collective::nccl
