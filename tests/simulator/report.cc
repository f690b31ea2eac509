#include "tests/simulator/report.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <utility>

namespace simulator {
namespace {

struct Report {
  std::mutex mutex;
  std::map<std::string, std::string> settings;
  std::string journal;
};

Report& report = *new Report;  // Never destroyed: TensorFlow's threads outlive main().

}  // namespace

std::string Setting(const std::string& name) {
  const std::lock_guard lock(report.mutex);
  const auto [entry, is_new] = report.settings.try_emplace(name);
  const char* inherited = is_new ? std::getenv(("SIMULATOR_" + name).c_str()) : nullptr;
  if (inherited) entry->second = inherited;
  return entry->second;
}

int Setting(const std::string& name, int otherwise) {
  const std::string value = Setting(name);
  return value.empty() ? otherwise : std::stoi(value);
}

void Note(const std::string& entry) {
  if (!Setting("JOURNAL", 0)) return;
  const std::lock_guard lock(report.mutex);
  report.journal += entry + '\n';
}

void Breach(const std::string& rule) {
  if (!Setting("LENIENT", 0)) Die(rule);
  Note("breach " + rule);
}

void Die(const std::string& why) {
  std::fprintf(stderr, "simulator: %s\n", why.c_str());
  std::_Exit(86);
}

extern "C" void simulator_set(const char* name, const char* value) {
  const std::lock_guard lock(report.mutex);
  report.settings[name] = value;
}

// Returns the journal, and empties it.
extern "C" const char* simulator_take_journal() {
  thread_local std::string taken;
  const std::lock_guard lock(report.mutex);
  return (taken = std::exchange(report.journal, "")).c_str();
}

}  // namespace simulator
