# From dsl.legacy.clients. Sample a BUGS model with the `dsl` command, and return coda's mcmc.list.
#
#   model    a file's name, the model's text, or a function whose body is the model
#   data     a named list or a data frame, as for rjags or jagsUI
#   monitor  the nodes to return; by default, all that vary
#   inits    a list of starting values, a list with one such list for each chain, or a function that gives one
#   ...      options of `dsl sample`: chains, warmup, draws, thin, seed
#   command  the path of `dsl`, if it is not on the PATH
dsl_sample <- function(model, data = list(), monitor = NULL, inits = NULL, ...,
                       dialect = "jags", command = "dsl") {
  folder <- tempfile("dsl")
  dir.create(folder)
  on.exit(unlink(folder, recursive = TRUE))
  dumped <- function(values, name) {
    if (is.null(names(values)) || !all(nzchar(names(values)))) stop("every value in ", name, " needs a name")
    values <- lapply(values, function(value) if (is.data.frame(value)) data.matrix(value) else value)
    dump(names(values), file.path(folder, name), envir = list2env(values))
    file.path(folder, name)
  }

  if (is.function(model)) model <- c("model", deparse(body(model), width.cutoff = 500))
  if (inherits(model, "connection")) model <- readLines(model)
  if (any(grepl("{", model, fixed = TRUE))) {
    writeLines(enc2utf8(model), file.path(folder, "model.bug"), useBytes = TRUE)
    model <- file.path(folder, "model.bug")
  }
  if (is.function(inits)) inits <- inits()
  inits <- Filter(length, if (is.null(names(inits))) inits else list(inits))
  settings <- Filter(length, list(..., dialect = dialect))
  arguments <- c(
    "sample", path.expand(model), if (length(data)) dumped(data, "data.R"),
    sprintf("--inits=%s", vapply(seq_along(inits), function(i) dumped(inits[[i]], sprintf("inits%d.R", i)), "")),
    sprintf("--monitor=%s", monitor),
    sprintf("--%s=%s", names(settings), vapply(settings, format, "", scientific = FALSE)),
    sprintf("--coda=%s/", folder)
  )

  messages <- file.path(folder, "messages.txt")
  status <- system2(command, shQuote(arguments), stdout = FALSE, stderr = messages)
  said <- paste(sub("^(Error|Warning): ", "", readLines(messages)), collapse = "\n")
  if (!status %in% c(0, 3)) stop(said, call. = FALSE)  # 3 is for chains that have not converged
  if (status == 3 || nzchar(said)) warning(said, call. = FALSE)
  coda::read.openbugs(paste0(folder, "/"), quiet = TRUE)
}
