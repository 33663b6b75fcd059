# Most of a small file's time goes to the headers and templates that it shares with its neighbours,
# so files are compiled together. Their private names must then differ.
function(keyrow_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()
