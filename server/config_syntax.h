#ifndef SERVER_CONFIG_SYNTAX_H_
#define SERVER_CONFIG_SYNTAX_H_

#include <string>
#include <string_view>

namespace nforge::server {

// CLI11's reader guesses at a line that has no value or an open quote. This returns "line N: ..."
// for the first of those, or nothing. Values without quotes are fine, as version 1 has them.
std::string FindSyntaxFault(std::string_view config);

}  // namespace nforge::server

#endif  // SERVER_CONFIG_SYNTAX_H_
