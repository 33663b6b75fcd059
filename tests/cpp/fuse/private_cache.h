// A suite of tests whose kernel cache starts empty.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>

#include "../scratch_folder.h"
#include "keyrow/fuse.h"

namespace keyrow::fuse {

class PrivateCache : public testing::Test {
 protected:
  static void SetUpTestSuite() { setenv("KEYROW_CACHE_DIR", folder.emplace().path().c_str(), 1); }
  static void TearDownTestSuite() { folder.reset(); }

  static int count(const char* extension) {
    int files = 0;
    for (const auto& entry : std::filesystem::directory_iterator(cache_folder())) {
      files += entry.path().extension() == extension ? 1 : 0;
    }
    return files;
  }

 private:
  static inline std::optional<test::ScratchFolder> folder;
};

}  // namespace keyrow::fuse
