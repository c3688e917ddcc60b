# A script: writes the commit of SOURCE into OUTPUT, and leaves that file alone if it is unchanged.

cmake_minimum_required(VERSION 3.22)

# `git archive` fills this in.
set(archived "$Format:%H$")

if(COMMIT)
  if(NOT COMMIT MATCHES "^[A-Za-z0-9._+-]+$")
    message(FATAL_ERROR "SHOAL_COMMIT may hold only letters, digits and ._+-")
  endif()
elseif(EXISTS ${SOURCE}/.git)
  # No tag matches, so this gives the hash, and marks changes to tracked files.
  execute_process(COMMAND git -C ${SOURCE} describe --always --abbrev=12 --dirty --exclude=*
                  OUTPUT_VARIABLE COMMIT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
elseif(archived MATCHES "^[0-9a-f]+$")
  string(SUBSTRING ${archived} 0 12 COMMIT)
endif()
if(NOT COMMIT)
  set(COMMIT unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT
  "namespace shoal {\nconst char* SourceCommit() { return \"@COMMIT@\"; }\n}\n")
