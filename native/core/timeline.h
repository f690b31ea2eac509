#pragma once

#include <string>

#include "native/core/group.h"

// A trace of the collectives, in the JSON format of Chrome and Perfetto. Every worker records its
// own calls, and rank 0 writes them all. The state belongs to the process, not to one job.
namespace collective::timeline {

// Starts this process's file afresh. It is valid JSON after every write.
void Open(const std::string& path);
void Close();
// Appends events to the file, if one is open.
void Write(const std::string& events);

void SetRecording(bool on);
bool IsRecording();

// Times one call of one rank, from its construction to Record.
class Span {
 public:
  // Notes that the handshake is over: all ranks have arrived.
  void EndWait();
  void Record(const Group& group, const Call& call, uint64_t instance_key, bool failed) const;

 private:
  static double Now();

  const bool recording_ = IsRecording();
  const double start_ = recording_ ? Now() : 0;
  double handshake_end_ = 0;
};

}  // namespace collective::timeline
