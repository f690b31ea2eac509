#pragma once

#include <string>

// How tests steer the simulator, and what it tells them. tests/simulator/__init__.py lists the
// settings and the journal's entries.
namespace simulator {

// The value that a test gave to simulator_set, or else that of SIMULATOR_<name>.
std::string Setting(const std::string& name);
int Setting(const std::string& name, int otherwise);
inline bool HasFault(const char* name) { return Setting("FAULT") == name; }

// Adds a line to the journal, if one is being kept.
void Note(const std::string& entry);

// A rule of CUDA or NCCL has been broken. It ends the process, unless the setting LENIENT is 1.
void Breach(const std::string& rule);

// For what the simulator cannot go on from.
[[noreturn]] void Die(const std::string& why);

}  // namespace simulator
