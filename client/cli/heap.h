#ifndef NFORGE_CLIENT_CLI_HEAP_H_
#define NFORGE_CLIENT_CLI_HEAP_H_

namespace nforge {

// A process that lives for milliseconds spends much of them on page faults. This makes the heap
// reuse what is freed, and grow by huge pages where the kernel offers them.
void UseHugePages();

}  // namespace nforge

#endif  // NFORGE_CLIENT_CLI_HEAP_H_
