#pragma once

#include <pybind11/pybind11.h>

#include <functional>
#include <optional>
#include <variant>

#include "native/core/error.h"
#include "native/python/gil.h"

namespace collective::python {

// Adds the exception classes to `module`, and translates Error to them.
void BindErrors(pybind11::module_& module);

// The Python exception for `error`, as a value.
pybind11::object ToException(const Error& error);

// Converts text for an error's message. Unlike pybind11's conversion, it accepts lone surrogates,
// which Python uses for the bytes of a file name that are not UTF-8.
using Text = std::variant<pybind11::str, pybind11::bytes>;
std::string ToMessage(const Text& text);

// Runs `body(cancelled)` without the GIL. `cancelled` runs Python's signal handlers, and what they
// raise, such as KeyboardInterrupt, is raised here.
void RunInterruptibly(const std::function<void(const std::function<bool()>&)>& body);

}  // namespace collective::python
