// A reader-writer lock for std::unique_lock and std::shared_lock.
#pragma once

#include <pthread.h>

namespace keyrow {

// Unlike std::shared_mutex, a stream of readers cannot starve a writer. And fork() waits for the
// current writer, so that the child gets whole data and an open lock.
class RwLock {
 public:
  RwLock();
  RwLock(const RwLock&) = delete;
  RwLock& operator=(const RwLock&) = delete;
  ~RwLock();

  void lock() { pthread_rwlock_wrlock(&lock_); }
  void unlock() { pthread_rwlock_unlock(&lock_); }
  void lock_shared() { pthread_rwlock_rdlock(&lock_); }
  void unlock_shared() { unlock(); }

 private:
  struct Registry;
  static Registry& registry();

  static constexpr pthread_rwlock_t open = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  pthread_rwlock_t lock_ = open;
};

}  // namespace keyrow
