# A compiler spends seconds on each source before it comes to the source's own code. So sources are
# compiled in batches, each of which is one file that includes a few of them.
option(CHUNKWISE_UNITY "Compile sources in batches: faster from scratch, slower after an edit" ON)

# chunkwise_batch(<list> <name> <count>): replaces the sources in <list> by so many batches.
#
# They are dealt out in turn, so a folder's sources go to different batches if there are enough.
# Two in one batch must not give the same name to things in their anonymous namespaces. A source
# that defines a macro stays alone.
function(chunkwise_batch list name count)
  if(NOT CHUNKWISE_UNITY)
    return()
  endif()
  set(result "")
  set(batches "")
  set(dealt 0)
  foreach(source IN LISTS ${list})
    cmake_path(ABSOLUTE_PATH source)
    file(STRINGS ${source} macros REGEX "^#define ")
    if(macros)
      list(APPEND result ${source})
      continue()
    endif()
    math(EXPR number "${dealt} % ${count}")
    math(EXPR dealt "${dealt} + 1")
    cmake_path(GET source EXTENSION extension)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    set(batch ${name}_${number}${extension})
    string(APPEND text_of_${batch} "#include \"${source}\"\n")
    list(APPEND batches ${batch})
  endforeach()
  list(REMOVE_DUPLICATES batches)
  foreach(batch IN LISTS batches)
    file(CONFIGURE OUTPUT ${batch} CONTENT "${text_of_${batch}}")
    list(APPEND result ${CMAKE_CURRENT_BINARY_DIR}/${batch})
  endforeach()
  set(${list} ${result} PARENT_SCOPE)
endfunction()
