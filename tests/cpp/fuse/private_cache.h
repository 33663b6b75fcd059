// A suite of tests whose kernel cache starts empty.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "keyrow/fuse.h"

namespace keyrow::fuse {

class PrivateCache : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    std::string folder = testing::TempDir() + "keyrow-XXXXXX";
    setenv("KEYROW_CACHE_DIR", mkdtemp(folder.data()), 1);
  }
  static void TearDownTestSuite() { std::filesystem::remove_all(cache_folder()); }

  static int count(const char* extension) {
    int files = 0;
    for (const auto& entry : std::filesystem::directory_iterator(cache_folder())) {
      files += entry.path().extension() == extension ? 1 : 0;
    }
    return files;
  }
};

}  // namespace keyrow::fuse
