// Checkpoints and published files, with progress and Ctrl-C.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <omp.h>

#include <atomic>
#include <future>

#include "arrays.h"
#include "bindings.h"
#include "keyrow/share.h"
#include "settings.h"

namespace keyrow::python {
namespace {

using Path = std::filesystem::path;

// Runs call(progress) on another thread, while this one runs signal handlers and report(done,
// total). The call itself must not take the GIL: it holds locks that a thread with the GIL may wait
// for.
auto watched(nb::handle report, const auto& call) {
  std::atomic<std::uint64_t> done = 0;
  std::atomic<std::uint64_t> total = 0;
  std::atomic<bool> stop = false;
  const Progress progress = [&](std::uint64_t bytes, std::uint64_t of) {
    total = of;
    done = bytes;
    if (stop) throw std::runtime_error("stopped");
  };
  follow_threads();
  auto result = std::async(std::launch::async, [&, threads = omp_get_max_threads()] {
    omp_set_num_threads(threads);
    return call(progress);
  });
  try {
    const auto wait = [&] { return result.wait_for(std::chrono::milliseconds(50)); };
    while (without_gil(wait) != std::future_status::ready) {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      report(done.load(), total.load());
    }
  } catch (...) {
    stop = true;
    without_gil([&] { result.wait(); });
    throw;
  }
  return result.get();
}

std::optional<Dtype> dtype_or_none(nb::handle name) {
  return name.is_none() ? std::nullopt : std::optional(to_dtype(name));
}

nb::dict from_info(const CheckpointInfo& info) {
  nb::dict dict;
  dict["version"] = info.version;
  dict["published"] = info.published;
  dict["chain"] = info.link.chain;
  dict["sequence"] = info.link.sequence;
  dict["id"] = info.link.id;
  dict["parent"] = info.parent;
  dict["dim"] = info.dim;
  dict["rows"] = info.rows;
  dict["waiting"] = info.waiting;
  dict["erased"] = info.erased;
  dict["step_count"] = info.step_count;
  dict["clock"] = info.clock;
  dict["options"] = from_options(info.options);
  for (const char* place : {"device", "cache_rows", "spill"})  // A file stores none of them.
    nb::del(dict["options"][place]);
  return dict;
}

// OSError picks its subclass, such as FileNotFoundError, by the error's number.
void translate(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::filesystem::filesystem_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, error.path1().c_str());
  }
}

}  // namespace

void bind_files(nb::module_& module, nb::class_<Table>& table) {
  nb::register_exception_translator(translate);
  table
      .def("save",
           [](Table& self, const Path& path, bool backup, nb::handle report) {
             watched(report, [&](const Progress& progress) {
               self.save(path, {.backup = backup, .progress = progress});
             });
           })
      .def("save_delta",
           [](Table& self, const Path& path, nb::handle report) {
             watched(report, [&](const Progress& progress) { self.save_delta(path, progress); });
           })
      .def(
          "publish",
          [](Table& self, const Path& path, nb::handle dtype, nb::handle report) {
            watched(report, [&, chosen = dtype_or_none(dtype)](const Progress& progress) {
              self.publish(path, {chosen, progress});
            });
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("publish_delta",
           [](Table& self, const Path& path, nb::handle report) {
             watched(report, [&](const Progress& progress) { self.publish_delta(path, progress); });
           })
      .def("published",
           [](const Table& self) {
             return without_gil([&] { return self.published(); }).transform([](const Link& link) {
               return std::pair(link.sequence, link.id);
             });
           })
      .def("load_delta", [](Table& self, const Path& path, nb::handle report) {
        watched(report, [&](const Progress& progress) { self.load_delta(path, progress); });
      });
  module.def("load", [](const Path& path, nb::handle given, bool read_only, nb::handle report) {
    const TableOptions place = to_options(given);
    return watched(report, [&](const Progress& progress) {
      return Table::load(path, {read_only, progress, place.device, place.cache_rows, place.spill});
    });
  });
  module.def("load_share", [](const std::vector<Path>& files, std::size_t dim, nb::handle given,
                              std::size_t rank, std::size_t ranks, nb::handle report) {
    const TableOptions options = to_options(given);
    Share share = watched(report, [&](const Progress& progress) {
      return load_share(files, dim, options, rank, ranks, progress);
    });
    return std::pair(std::move(share.table), share.rows);
  });
  module.def("open", [](const Path& path, nb::handle name) {
    return without_gil([&, device = to_device(name)] { return Table::open(path, device); });
  });
  module.def(
      "publish_share",
      [](const Table& shard, const Path& path, bool delta, nb::handle dtype, nb::handle report) {
        watched(report, [&, chosen = dtype_or_none(dtype)](const Progress& progress) {
          publish_share(shard, path, delta, {chosen, progress});
        });
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def(
      "join_shares", [](const std::vector<Path>& files, const Path& path, nb::handle report) {
        watched(report, [&](const Progress& progress) { join_shares(files, path, progress); });
      });
  module.def("follow_joined", [](Table& shard, const Path& path) {
    without_gil([&] { follow_joined(shard, path); });
  });
  module.def("inspect", [](const Path& path) { return from_info(inspect(path)); });
  module.def("verify", [](const Path& path, nb::handle report) {
    watched(report, [&](const Progress& progress) { verify(path, progress); });
  });
}

}  // namespace keyrow::python
