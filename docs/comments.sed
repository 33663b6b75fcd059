# Shows the headers' plain comments to Doxygen.
s,// (clang-format|NOLINT|namespace).*,,

# The comment at the top is about the file.
1s|^//|/// @file\n///|
1,/^#pragma once/{
  s|^//( \|$)|///\1|
  b
}

s|^( *)//|\1///|
t
s|  //|  ///<|
