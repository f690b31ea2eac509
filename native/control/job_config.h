#pragma once

#include <functional>
#include <string>
#include <vector>

#include "native/core/supervisor.h"

namespace collective {

struct JobConfig {
  int rank = 0;
  int num_workers = 1;
  std::string address;  // Where rank 0 listens.
  std::string name;     // Workers that give another name belong to another job.
  double startup_seconds = 300;
  std::string host = "";  // Workers that give different ones never share memory.
  Patience patience = {};
  // A MAC of a message under the job's token, or null if it has none. Any thread may call it, but
  // only while the job starts.
  std::function<std::string(const std::string&)> sign = nullptr;
  // Where else rank 0 may be, if it is not found at `address`. They are tried in turn.
  std::vector<std::string> other_addresses = {};
  bool on_one_host = false;  // Whether all workers are known to be.
};

}  // namespace collective
